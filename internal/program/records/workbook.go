package records

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/xuri/excelize/v2"
)

// The limits of a workbook. excelize keeps sheets and their strings on disk, and other parts in memory.
const (
	maxWorkbookBytes = 64 << 20  // as it is saved
	maxUnpackedBytes = 256 << 20 // all of its parts
	maxPartBytes     = 16 << 20  // an XML part that is kept in memory
)

// IsWorkbook reports whether a file starts as a spreadsheet's own formats do.
// They are zip archives, or in older and encrypted ones, compound files.
func IsWorkbook(start []byte) bool {
	return bytes.HasPrefix(start, []byte("PK\x03\x04")) || bytes.HasPrefix(start, []byte("\xd0\xcf\x11\xe0"))
}

var errNotWorkbook = errors.New("this is not an .xlsx workbook, or it is damaged or has a password; save it as .xlsx with no password, or as CSV")

// openWorkbook checks a workbook's sizes before any of it is unpacked.
func openWorkbook(r io.Reader) (*excelize.File, *zip.Reader, error) {
	packed, err := io.ReadAll(io.LimitReader(r, maxWorkbookBytes+1))
	if err != nil {
		return nil, nil, err
	}
	if len(packed) > maxWorkbookBytes {
		return nil, nil, fmt.Errorf("the workbook is larger than %d MiB; save the sheet as CSV", maxWorkbookBytes>>20)
	}
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		return nil, nil, errNotWorkbook
	}
	// archive/zip fails on a part that is longer than it claims, so the claims can be trusted.
	room := uint64(maxUnpackedBytes)
	for _, part := range archive.File {
		name, size := strings.ToLower(part.Name), part.UncompressedSize64
		if size > room {
			return nil, nil, fmt.Errorf("the workbook unpacks to more than %d MiB; save the sheet as CSV", maxUnpackedBytes>>20)
		}
		room -= size
		onDisk := strings.HasPrefix(name, "xl/worksheets/sheet") || name == "xl/sharedstrings.xml"
		if size > maxPartBytes && !onDisk && (path.Ext(name) == ".xml" || path.Ext(name) == ".rels") {
			return nil, nil, fmt.Errorf("the workbook's part %.60q unpacks to more than %d MiB; save the sheet as CSV", part.Name, maxPartBytes>>20)
		}
	}
	// excelize ignores a wrong checksum in a part that it keeps in memory.
	for _, part := range archive.File {
		content, err := part.Open()
		if err == nil {
			_, err = io.Copy(io.Discard, io.LimitReader(content, maxUnpackedBytes+1))
		}
		if err != nil {
			return nil, nil, errNotWorkbook
		}
	}
	book, err := excelize.OpenReader(bytes.NewReader(packed), excelize.Options{UnzipSizeLimit: maxUnpackedBytes, UnzipXMLSizeLimit: maxPartBytes})
	if err != nil {
		if book != nil {
			book.Close()
		}
		return nil, nil, errNotWorkbook
	}
	return book, archive, nil
}

// firstSheet gives the name and the XML of the first sheet that is not hidden.
func firstSheet(book *excelize.File, archive *zip.Reader) (string, fs.File, error) {
	var links struct {
		Relationship []struct {
			ID     string `xml:"Id,attr"`
			Target string `xml:",attr"`
		}
	}
	text, err := fs.ReadFile(archive, "xl/_rels/workbook.xml.rels")
	if err != nil || xml.Unmarshal(text, &links) != nil || book.WorkBook == nil {
		return "", nil, errNotWorkbook
	}
	for _, sheet := range book.WorkBook.Sheets.Sheet {
		for _, link := range links.Relationship {
			if link.ID != sheet.ID || sheet.State != "" && sheet.State != "visible" {
				continue
			}
			name, absolute := strings.CutPrefix(link.Target, "/")
			if !absolute {
				name = path.Join("xl", name)
			}
			part, err := archive.Open(name)
			if err != nil {
				return "", nil, errNotWorkbook
			}
			return sheet.Name, part, nil
		}
	}
	return "", nil, errNotWorkbook
}
