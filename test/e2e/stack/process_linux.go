package stack

import "syscall"

// dieWithParent keeps a test binary that times out or panics from leaving servers behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
