from pgmlang.cli import main

main()
