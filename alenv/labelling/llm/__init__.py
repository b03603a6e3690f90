"""`alenv ask`: a language model as a source of labels that may be wrong."""
