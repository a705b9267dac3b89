from backstory.cli.main import main

main()
