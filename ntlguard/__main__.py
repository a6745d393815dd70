from ntlguard.cli.app import main

main()
