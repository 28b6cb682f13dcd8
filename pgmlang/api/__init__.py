"""The public `Model` and its results. It is thin: it joins the packages below."""
