"""The subcommands of `irrlicht`, which `main.COMMANDS` maps to these modules."""
