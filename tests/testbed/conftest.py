from browser import browser, visit  # noqa: F401
from hosts import serve, start  # noqa: F401
from rigs import plutos  # noqa: F401
