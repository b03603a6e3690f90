"""`alenv/SampledActiveLearning-v0`: a new small problem on every reset, sampled from source graphs.

A sampled node keeps the inputs that were prepared for it in its whole graph, so a problem needs no
preparation. `vector` and `single` are the environments. `sampler` builds their episodes from
`sources`, with the classes of `label_samplers` and the nodes of `node_sampler`.
"""
