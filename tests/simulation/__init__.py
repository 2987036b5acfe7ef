"""The real listeners, boundary and core, in virtual time, under schedules that a generator chooses."""
