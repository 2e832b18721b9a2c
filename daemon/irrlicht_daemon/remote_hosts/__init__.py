"""Links to the daemons of other machines, over ssh or any other command."""
