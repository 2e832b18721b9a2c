"""The pipeline of every action: propose, preview, confirm, revalidate, execute, audit, notify."""
