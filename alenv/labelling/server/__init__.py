"""`alenv serve`: a labelling session in the browsers of a team."""
