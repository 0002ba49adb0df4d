"""The rest of the stock interpreter's module, under the name that `tf.lite.experimental` gives it."""

from flexdelegate.runtime.stock import runtime_module

OpResolverType = runtime_module().OpResolverType
Delegate = runtime_module().Delegate
load_delegate = runtime_module().load_delegate
