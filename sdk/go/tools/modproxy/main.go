// Modproxy adds a version of the library to a directory that the go command can use as its GOPROXY.
//
// Usage:
//
//	modproxy MODULE_DIR VERSION PROXY_DIR
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: modproxy MODULE_DIR VERSION PROXY_DIR")
	}
	if err := add(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func add(source, version, proxy string) error {
	goMod, err := os.ReadFile(filepath.Join(source, "go.mod"))
	if err != nil {
		return err
	}
	release := module.Version{Path: modfile.ModulePath(goMod), Version: version}
	var archive bytes.Buffer
	if err := zip.CreateFromDir(&archive, release, source); err != nil {
		return err
	}
	dir := filepath.Join(proxy, release.Path, "@v")
	escaped, err := module.EscapeVersion(version)
	if err := errors.Join(err, os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	stem := filepath.Join(dir, escaped)
	if _, err := os.Stat(stem + ".zip"); err == nil {
		return fmt.Errorf("%s is there already, and its users have its checksum: choose another version", version)
	}
	list, err := os.OpenFile(filepath.Join(dir, "list"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer list.Close()
	err = errors.Join(
		os.WriteFile(stem+".mod", goMod, 0o666),
		os.WriteFile(stem+".info", fmt.Appendf(nil, `{"Version": %q}`, version), 0o666),
		os.WriteFile(stem+".zip", archive.Bytes(), 0o666),
	)
	if err == nil {
		_, err = fmt.Fprintln(list, version)
	}
	return err
}
