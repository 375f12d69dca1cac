from cubesim.cli.main import main

main(prog_name="cubesim")
