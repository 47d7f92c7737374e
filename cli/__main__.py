from reheard.cli.main import main

main(prog_name="reheard")
