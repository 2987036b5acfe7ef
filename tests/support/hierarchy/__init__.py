"""A signed DNS hierarchy: `zones` signs, `authority` answers, `internet` serves in memory, and `sample` fills it."""
