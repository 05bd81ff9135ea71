from tests.operation.homes import home, root

__all__ = ["home", "root"]
