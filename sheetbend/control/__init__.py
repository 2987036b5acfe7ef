"""What exists once, however many nodes serve: reload, settings, certificates, downloads, history and health."""
