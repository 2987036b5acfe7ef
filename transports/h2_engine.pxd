# Its classes descend from h2's, so they have no C layout.
