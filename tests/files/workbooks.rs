//! Excel workbooks and JSON arrays give the table that a clean CSV file does.

use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook, Worksheet};

use super::Loader;

const CLEAN: &str = "id,name,paid,day,seen,open\n1,\"a, \"\"b\"\"\nc\",0.3,2024-02-01,2024-02-01 08:30:00,true\n\
    2,007,1.234,1999-12-31,2024-03-01 00:00:00,false\n3,,,,,\n";

/// With its header at `(top, left)`, and `gap` empty rows after each row.
fn fill(sheet: &mut Worksheet, (top, left): (u32, u16), gap: u32) {
    let [day, moment] = ["dd/mm/yy", "m/d/yyyy h:mm"].map(|it| Format::new().set_num_format(it));
    sheet.write_row(top, left, ["ID", "Name", "Paid", "Day", "Seen", "Open"]).unwrap();
    let rows = [
        ("a, \"b\"\nc", 0.1 + 0.2, "2024-02-01", "2024-02-01 08:30:00"),
        ("007", 1.234, "1999-12-31", "2024-03-01"),
    ];
    for (id, (name, paid, date, time)) in (1..).zip(rows) {
        let (row, parsed) =
            (top + id * (gap + 1), |text| ExcelDateTime::parse_from_str(text).unwrap());
        sheet
            .write(row, left, id)
            .unwrap()
            .write(row, left + 1, name)
            .unwrap()
            .write(row, left + 2, paid)
            .unwrap();
        sheet.write_with_format(row, left + 3, parsed(date), &day).unwrap();
        sheet
            .write_with_format(row, left + 4, parsed(time), &moment)
            .unwrap()
            .write(row, left + 5, id == 1)
            .unwrap();
    }
    sheet.write(top + 3 * (gap + 1), left, Formula::new("1+2").set_result("3")).unwrap();
}

fn saved(make: impl FnOnce(&mut Workbook)) -> Vec<u8> {
    let mut book = Workbook::new();
    make(&mut book);
    book.save_to_buffer().unwrap()
}

async fn clean_table(loader: &Loader) -> Vec<String> {
    loader.create(CLEAN, "").await.unwrap();
    loader.table().await
}

#[tokio::test]
async fn a_title_margins_empty_rows_and_dates_change_nothing() {
    let loader = Loader::new().await;
    let clean = clean_table(&loader).await;
    for (top, left, gap, flags) in
        [(0, 0, 0, ""), (1, 0, 0, "decimal=comma"), (4, 2, 2, "date_format=dmy")]
    {
        let book = saved(|book| {
            book.add_worksheet().set_name("Empty").unwrap();
            let sheet = book.add_worksheet();
            if top > 0 {
                sheet.write(0, 0, "Claims, March").unwrap();
                sheet.write_blank(900, 40, &Format::new().set_bold()).unwrap();
            }
            fill(sheet, (top, left), gap);
        });
        loader.create(book, flags).await.unwrap();
        assert_eq!(loader.table().await, clean, "{top}, {left}, {gap}");
    }
}

#[tokio::test]
async fn one_of_several_sheets_must_be_named() {
    let loader = Loader::new().await;
    let clean = clean_table(&loader).await;
    let book = saved(|book| {
        book.add_worksheet().set_name("Notes").unwrap().write(0, 0, "see the next sheet").unwrap();
        fill(book.add_worksheet().set_name("Claims").unwrap(), (0, 0), 0);
    });
    for (file, flags, reason) in [
        (&book[..], "", r#"the sheets ["Notes", "Claims"]: give option `sheet`"#),
        (&book, "sheet=claim", "no sheet \"claim\""),
        (&book[..book.len() / 2], "", "no whole .xlsx"),
        (CLEAN.as_bytes(), "sheet=claims", "is for .xlsx"),
    ] {
        let error = loader.create(file, flags).await.unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
    loader.create(&book, "sheet=claims").await.unwrap();
    assert_eq!(loader.table().await, clean);
}

#[tokio::test]
async fn a_number_whose_last_digits_excel_dropped_is_not_taken_for_an_identifier() {
    let loader = Loader::new().await;
    let book = saved(|book| {
        _ = book
            .add_worksheet()
            .write(0, 0, "card")
            .unwrap()
            .write_column(1, 0, [17.0, 4111111111111111.0])
            .unwrap()
    });
    assert!(loader.create(book, "").await.unwrap().contains("cut the digits"));
}

#[tokio::test]
async fn a_json_array_is_read_as_its_lines_would_be() {
    let loader = Loader::new().await;
    let [first, second] = [
        r#"{"id": 12345678901234567890, "tags": ["],", {}]}"#,
        r#"{"Day": "2024-02-29", "id": 2}"#,
    ];
    loader.create(format!("{first}\n{second}"), "").await.unwrap();
    let lines = loader.table().await;
    let spread = second.replace(", ", ",\r\n  ");
    for array in [
        format!("[{first},{second}]"),
        format!("\u{feff}\r\n[\r\n {first} ,\r\n{spread}\r\n]\r\n\r\n"),
    ] {
        loader.create(array, "").await.unwrap();
        assert_eq!(loader.table().await, lines);
    }
    for (array, reason) in [
        ("[]", "empty"),
        ("[{\"a\":1},\n{\"a\":2}", "line 2: the JSON array is cut short"),
        ("[{\"a\":1},\n{\"a\":\n}]", "line 3: it is not JSON"),
        ("[{\"a\":1} {\"a\":2}]", "a comma between"),
        ("[{\"a\":1}, 2]", "must hold objects"),
        ("[{\"a\":1}]\n[{\"a\":2}]", "line 2: there is more"),
        ("[{\"a\":1},\n\n{\"a\":1,\"a\":2}]", "line 3 has two values"),
    ] {
        let error = loader.create(array, "").await.unwrap_err();
        assert!(error.contains(reason), "{array}: {error}");
    }
}
