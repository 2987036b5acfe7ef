"""Takes over the settings of Pi-hole or AdGuard Home. docs/importing.md says what becomes of each."""
