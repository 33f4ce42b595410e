from . import catalog as catalog
from . import committee as committee
from . import finite_set as finite_set
from . import mean_field as mean_field
from . import optimal as optimal
from . import symbols as symbols
from .effective import EffectivePotential as EffectivePotential
from .effective import Potential as Potential
from .errors import EquilearnError as EquilearnError
from .inverse import parent as parent
from .losses import SquaredError as SquaredError
from .writing import Equations as Equations

# isort: split
# Pickled expressions refer to these names, so they stay here when their files move.
from .derivations.implicit import Energy as Energy
from .derivations.implicit import Saddle as Saddle
from .derivations.implicit import node as node
from .inverse import Online as Online
from .inverse import parent_function as parent_function
from .potential.splitting import Crossing as Crossing
from .writing import right_side as right_side
