from nirmill_agent.cli import main

main()
