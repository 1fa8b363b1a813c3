from mmssl.cli.main import main

main()
