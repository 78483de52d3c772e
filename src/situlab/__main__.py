from situlab.cli.main import main

main()
