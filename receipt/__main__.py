from receipt.cli import main

main(prog_name="receipt")
