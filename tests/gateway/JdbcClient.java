import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Drives the gateway with Arrow's JDBC driver. Arguments: the gateway's NAME:PORT, and a token. */
public final class JdbcClient {
    private static final long NUMBER = 7312905518224617L;
    private static final String LOOK_UP = "SELECT zq9x_name, zq9x_pay FROM zq9x_java WHERE zq9x_id = ?";

    private JdbcClient() {}

    public static void main(String[] arguments) throws SQLException, IllegalAccessException {
        String url = "jdbc:arrow-flight-sql://" + arguments[0] + "?useEncryption=false";
        try (Connection connection = DriverManager.getConnection(url + "&token=" + arguments[1]);
                Connection other = DriverManager.getConnection(url, "any", arguments[1])) {
            checkWrites(connection);
            checkQueries(connection);
            checkCatalog(connection.getMetaData());
            checkEveryGetter(connection.getMetaData());
            checkTransactions(connection, other);

            for (Connection each : List.of(connection, other)) {
                each.createStatement().execute("SET veilql.host_filters = 'always'");
            }
            String strict = "SET veilql.integrity = 'strict'";
            connection.createStatement().execute(strict);
            expect(List.of(false, true), List.of(usesHost(connection), usesHost(other)));
            other.createStatement().executeUpdate(strict);
            expect(false, usesHost(other));
        }
        // The driver sends the catalog as a session option. It then closes such a connection twice, and throws.
        Connection chosen = DriverManager.getConnection(url + "&catalog=datafusion", "any", arguments[1]);
        expect(List.of("1"), values(chosen.createStatement().executeQuery("SELECT 1 AS n"), "n"));
        System.out.println("JDBC passed");
        System.exit(0);
    }

    private static void checkWrites(Connection connection) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.execute("CREATE TABLE zq9x_java (zq9x_id BIGINT PRIMARY KEY ENCRYPTED WITH DET,"
                    + " zq9x_name TEXT, zq9x_pay DECIMAL(12,2)) WITH (compression = false)");
            expect(1, statement.executeUpdate("INSERT INTO zq9x_java VALUES (1, NULL, NULL)"));
        }
        try (PreparedStatement insert =
                connection.prepareStatement("INSERT INTO zq9x_java VALUES (?, ?, ?)")) {
            for (int row = 0; row < 3; row++) {
                insert.setLong(1, NUMBER + row);
                insert.setString(2, "zq9x né " + row);
                insert.setBigDecimal(3, new BigDecimal("10.25"));
                insert.addBatch();
            }
            insert.executeBatch();
        }
    }

    private static void checkQueries(Connection connection) throws SQLException {
        try (PreparedStatement query = connection.prepareStatement(LOOK_UP)) {
            List<String> advertised = columns(query.getMetaData());
            expect("zq9x_pay " + Types.DECIMAL + " 12 2", advertised.get(1));
            for (int row = 0; row < 2; row++) {
                query.setLong(1, NUMBER + row);
                try (ResultSet result = query.executeQuery()) {
                    expect(advertised, columns(result.getMetaData()));
                    expect(true, result.next());
                    expect("zq9x né " + row, result.getString(1));
                    expect(new BigDecimal("10.25"), result.getBigDecimal(2));
                    expect(false, result.next());
                }
            }
        }
        try (Statement statement = connection.createStatement()) {
            String sum = "SELECT count(*) || ' ' || sum(zq9x_pay) AS totals FROM zq9x_java";
            expect(List.of("4 30.75"), values(statement.executeQuery(sum), "totals"));
            try {
                statement.executeQuery("SELECT absent FROM zq9x_java");
                throw new AssertionError("it was not refused");
            } catch (SQLException refusal) {
                expect(true, refusal.getMessage().contains("No field named absent"));
            }
        }
    }

    private static void checkCatalog(DatabaseMetaData catalog) throws SQLException {
        expect("VeilQL", catalog.getDatabaseProductName());
        expect(false, catalog.supportsTransactions());
        expect(List.of("datafusion"), values(catalog.getCatalogs(), "TABLE_CAT"));
        expect(List.of("public"), values(catalog.getSchemas(), "TABLE_SCHEM"));
        expect(List.of("zq9x_java"), values(catalog.getTables(null, null, "%java", null), "TABLE_NAME"));
        expect(
                List.of("NO", "YES", "YES"),
                values(catalog.getColumns(null, null, "zq9x_java", null), "IS_NULLABLE"));
        expect(List.of("zq9x_id"), values(catalog.getPrimaryKeys(null, null, "zq9x_java"), "COLUMN_NAME"));
        expect(List.of(), values(catalog.getImportedKeys(null, null, "zq9x_java"), "FK_NAME"));
    }

    private static void checkEveryGetter(DatabaseMetaData catalog) throws SQLException, IllegalAccessException {
        List<String> failures = new ArrayList<>();
        for (Method getter : DatabaseMetaData.class.getDeclaredMethods()) {
            Object[] values = new Object[getter.getParameterCount()];
            for (int at = 0; at < values.length; at++) {
                Class<?> type = getter.getParameterTypes()[at];
                values[at] = Map.of(int.class, number(getter), boolean.class, true, String.class, "t").get(type);
            }
            try {
                if (getter.invoke(catalog, values) instanceof ResultSet rows) {
                    rows.next();
                    rows.close();
                }
            } catch (InvocationTargetException failure) {
                // The driver has ten that it has not written, and that ask the server nothing.
                if (!failure.getCause().toString().contains("todo: implement")) {
                    failures.add(getter.getName() + ": " + failure.getCause());
                }
            }
        }
        expect(List.of(), failures);
        expect(true, catalog.supportsFullOuterJoins() && catalog.supportsUnionAll() && catalog.supportsGroupBy());
        expect(4096, catalog.getMaxColumnsInTable());
    }

    /** One that the getter can be given. */
    private static Object number(Method getter) {
        if (getter.getName().contains("Isolation")) {
            return Connection.TRANSACTION_SERIALIZABLE;
        }
        return getter.getName().contains("Convert") ? Types.INTEGER : ResultSet.TYPE_FORWARD_ONLY;
    }

    private static void checkTransactions(Connection connection, Connection other) throws SQLException {
        String count = "SELECT count(*) AS n FROM zq9x_java";
        try (Statement own = connection.createStatement(); Statement others = other.createStatement()) {
            own.execute("BEGIN");
            expect(4, own.executeUpdate("DELETE FROM zq9x_java"));
            expect(List.of("0"), values(own.executeQuery(count), "n"));
            expect(List.of("4"), values(others.executeQuery(count), "n"));
            own.execute("ROLLBACK");
            expect(List.of("4"), values(own.executeQuery(count), "n"));
        }
    }

    private static boolean usesHost(Connection connection) throws SQLException {
        String explain = "EXPLAIN SELECT zq9x_name FROM zq9x_java WHERE zq9x_id = 1";
        try (Statement statement = connection.createStatement()) {
            return values(statement.executeQuery(explain), "plan").get(0).contains("host");
        }
    }

    private static List<String> columns(ResultSetMetaData described) throws SQLException {
        List<String> columns = new ArrayList<>();
        for (int at = 1; at <= described.getColumnCount(); at++) {
            columns.add(described.getColumnName(at) + " " + described.getColumnType(at) + " "
                    + described.getPrecision(at) + " " + described.getScale(at));
        }
        return columns;
    }

    private static List<String> values(ResultSet result, String column) throws SQLException {
        try (result) {
            List<String> values = new ArrayList<>();
            while (result.next()) {
                values.add(result.getString(column));
            }
            return values;
        }
    }

    private static void expect(Object expected, Object found) {
        if (!Objects.equals(expected, found)) {
            throw new AssertionError("expected " + expected + ", and found " + found);
        }
    }
}
