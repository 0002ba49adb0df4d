"""Rules from Flex ops to builtins, a module per family. `flexdelegate.lowering.registry` has the contract."""
