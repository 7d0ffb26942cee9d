"""One machine that runs a whole store on its own disks, with no site file to write."""
