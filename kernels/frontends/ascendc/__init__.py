"""The Ascend C front end: it compiles a kernel for the host, runs it and decodes its calls."""
