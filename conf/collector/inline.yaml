placement: inline
