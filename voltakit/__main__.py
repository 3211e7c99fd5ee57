from voltakit.cli.app import main

main()
