"""Turns an OpenAPI 3.0, 3.1 or Swagger 2 document into HTTP tools."""

from reachbus.adapters.tools.openapi.importer import Imported, Options, import_openapi

__all__ = ["Imported", "Options", "import_openapi"]
