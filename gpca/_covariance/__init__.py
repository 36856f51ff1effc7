"""Step 1, the covariance: rows go in, and a `Summary` of their mean and scatter comes out.

`summarise` reads the rows once, in blocks. It subtracts a point near the mean from each block
(`shift.py`), multiplies the block by itself, and adds the products in float64 (`products.py`).
Summaries of different rows merge exactly (`summary.py`), which is all that streams and clusters
need. The solvers that never form the covariance ask for its diagonal alone. Where the scatter would
lose the small variances, its triangular factor is formed from the rows themselves (`factor.py`).

Data that is seen a batch at a time takes the same step:

    stream.py       all that is known of the batches so far, which is the state of both `Moments`
    running.py      their growing summary
    held.py         the small ones, until there are enough to multiply
    forgetting.py   how its rows come to count for less
    given.py        a summary from a covariance that was computed elsewhere
"""
