"""Builtin ops as machine code.

`rows` is the table: it says each builtin in terms of lazy tensors (`tensors`) and three primitives, which are a loop
over elements and a reduction (`nests`) and a matrix product (`products`). Those write LLVM's text through `code`.
"""
