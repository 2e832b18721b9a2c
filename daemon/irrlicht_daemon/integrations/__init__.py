"""Other tools that Irrlicht reads from or sends to."""
