from nirmill.cli.main import main

main()
