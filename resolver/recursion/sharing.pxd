from boundary.pauses cimport postponed
from resolver.rrcache.effort cimport Effort
