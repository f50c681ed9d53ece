from tiltyard_cli.main import main

main()
