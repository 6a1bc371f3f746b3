from cleanjax.cli.console import main

main()
