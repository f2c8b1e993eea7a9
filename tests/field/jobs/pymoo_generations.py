"""A genetic algorithm from pymoo on one of its own problems, with no code of the user's in the loop."""

# packages: pymoo
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from window import main_work

with main_work():
    minimize(get_problem("zdt1", n_var=200), NSGA2(pop_size=150), ("n_gen", 200), seed=1)
