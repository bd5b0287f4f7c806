from daylake.cli.main import main

main()
