from flexdelegate.cli import main

main(prog_name="flexdelegate")
