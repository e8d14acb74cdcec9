"""The cost model, which ranks a kernel's layouts from its code and its launch alone. It never times anything."""
