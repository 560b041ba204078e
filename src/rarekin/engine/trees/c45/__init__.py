"""Quinlan's C4.5, with the margins and tie rules that make its trees equal those of Weka's J48.

Tables are stored column by column. A missing value is NaN, and a nominal column holds the codes 0, 1, ...
The work on a node's rows is compiled; the loop over the nodes is not, so Ctrl-C is heard between them.
"""
