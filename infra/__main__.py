from reachbus.infra.cli import main

main()
