"""Properties of all that we parse or patch by hand, mostly with dnspython as the oracle."""
