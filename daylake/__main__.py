from daylake.cli import main

main()
