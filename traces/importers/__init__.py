"""Other tools' logs.

`formats.py` lists those in which one file holds whole runs. `sessions/` has those that a tool keeps
adding to in a folder of its own. An importer is one module and one entry in either list.
"""
