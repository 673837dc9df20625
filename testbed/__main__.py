from testbed.commands.main import main

main()
