"""The command line: parse, call the API, print. Nothing here imports torch until a command runs."""
