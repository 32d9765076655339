from gpuc.cli import main

main(prog_name="gpuc")
