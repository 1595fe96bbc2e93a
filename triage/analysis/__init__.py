"""Methods for evaluating scores and prices on labelled history. All take arrays and do no I/O.

sample           the probabilities, labels, weights and prices that the methods take
sweep            the cost of every threshold, and the near-optimal range
bootstrap        confidence intervals for a saving
reliability      the Brier score and the reliability diagram
cost_curves      Drummond and Holte's cost curves, and where each of two models is cheaper
expected_loss    the Brier score and AUC as expected costs
regret           the minimax-regret rule for prices that are known only as ranges
band             the probabilities at which review is cheapest, by amount
capacity         precision at k, and the marginal saving of a review
neyman_pearson   the highest recall within a false-positive budget
"""
