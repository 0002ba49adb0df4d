"""What stands behind `flexdelegate.Interpreter`: several forms of one model, and the choice among them."""
